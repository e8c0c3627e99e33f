"""`trainmedic logs`"""

import sys
from argparse import Namespace

from ...model.errors import UserError
from ..client import Client
from ..output import OutputPrinter, follow


def logs(arguments: Namespace) -> None:
    client = Client()
    job = client.brief(arguments.job)
    count, asked = len(job["attempts"]), arguments.attempt
    if asked is not None and not 1 <= asked <= count:
        raise UserError(f"Job {job['id']} has no attempt {asked}: it has had {count}.")
    if job["logs_removed"]:
        raise UserError(
            f"Job {job['id']}'s logs were cleaned away. Set logs_days under [retention] to keep them longer."
        )
    if arguments.follow:
        follow(client, job["id"], asked or max(count, 1), arguments.rank, last=asked)
    else:
        OutputPrinter(client, job, asked or count, arguments.rank, sys.stdout.buffer).print_new(is_last=True)
