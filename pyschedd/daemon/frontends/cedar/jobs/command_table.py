"""The commands on jobs, by number."""

from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command
from pyschedd.daemon.frontends.cedar.jobs import (
    act_on_jobs,
    dagman_commands,
    qmgmt,
    queries,
    spool_commands,
    ssh_to_job,
)

COMMANDS: dict[int, Command] = {
    478: Command(act_on_jobs.handle_act_on_jobs, AccessLevel.WRITE),
    488: Command(spool_commands.handle_spool_input, AccessLevel.WRITE),
    489: Command(spool_commands.handle_fetch_output, AccessLevel.WRITE),
    509: Command(ssh_to_job.handle_connect_info, AccessLevel.WRITE),
    515: Command(queries.handle_history_query, AccessLevel.READ),
    516: Command(queries.handle_job_query, AccessLevel.READ),
    519: Command(queries.handle_job_query, AccessLevel.READ),
    540: Command(queries.handle_user_query, AccessLevel.READ),
    550: Command(dagman_commands.handle_contact_query, AccessLevel.WRITE),
    61500: Command(dagman_commands.handle_dagman_command, AccessLevel.WRITE),
    qmgmt.QMGMT_READ: Command(qmgmt.handle_qmgmt, AccessLevel.READ),
    qmgmt.QMGMT_WRITE: Command(qmgmt.handle_qmgmt, AccessLevel.WRITE),
}
