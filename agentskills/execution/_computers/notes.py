"""What a command's result tells the model about its computer and its processes."""

from agentskills.execution._computers.computer import Computer, Job
from agentskills.execution._computers.guest import GuestReply
from agentskills.execution.sandbox._launcher import LEFT_RUNNING, disk_is_full


def notes_on_computer(
    computer: Computer, last: tuple[str, bool] | None, *, is_remote: bool
) -> list[str]:
    """For a new computer. `last` has the id of the one before, and whether that had processes."""
    if last is None:
        # An image's programs are known only once it runs. The system message covers this machine.
        return [computer.system.description] if is_remote else []
    last_id, had_processes = last
    if last_id == computer.id or not (had_processes or is_remote):
        return []
    lost = (
        "Its processes, /tmp, $HOME and installed Python packages are gone. The working folder's "
        "files are still there."
        if is_remote
        else "Its processes are gone. Its files are still there."
    )
    return [f"The sandbox was restarted before this command. {lost}"]


def notes_on_command(reply: GuestReply, job: Job) -> list[str]:
    notes = []
    if reply.earlier_excess:
        notes.append(
            "Before this command, all processes in the background were ended: they used "
            f"{reply.earlier_excess}."
        )
    if reply.excess:
        notes.append(
            f"The command was stopped: it used {reply.excess}. Processes in the background "
            "count toward that, and were ended too."
        )
    if reply.is_full:
        notes.append(disk_is_full(job.resources.limits.disk_bytes or 0))
    if job.plan.is_privileged:
        notes += [LEFT_RUNNING] * reply.has_processes
    elif reply.status is None:
        notes.append(
            f"It is running in the background as process {reply.pid}. Its output goes to "
            f"{job.log}, and then its exit status. To stop it: kill -- -{reply.pid}"
        )
    elif reply.has_log:
        notes.append(f"It left processes running. Their further output goes to {job.log}")
    return notes
