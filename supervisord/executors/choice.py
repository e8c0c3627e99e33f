"""Which executor runs a job."""

from trainmedic.supervisord.config import Config
from trainmedic.supervisord.executors.base import Executor
from trainmedic.supervisord.executors.local import Local
from trainmedic.supervisord.executors.slurm import Slurm
from trainmedic.supervisord.executors.ssh import Ssh
from trainmedic.supervisord.home import Home
from trainmedic.supervisord.spec import JobSpec, Shell


def for_job(home: Home, config: Config, key: str, spec: JobSpec, shell: Shell) -> Executor:
    if spec.hosts:
        return Ssh(spec, shell, config.ssh, key)
    return Slurm(spec, shell) if spec.slurm else Local(spec, shell, home.is_shared)
