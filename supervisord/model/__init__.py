"""What a job is made of. Nothing here touches a file or a clock."""
