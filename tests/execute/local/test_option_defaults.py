from pyschedd.execute.starter_options import OPTION_DEFAULTS, StarterOptions

FIRST_RELEASE_OPTIONS = """
execute spool config host environment thread_variables resource_variables sets_home wrapper renice
scheduler_renice max_input max_output first_update update_interval sample_interval enforce_memory most_tasks
refuses_root
"""


def test_every_option_that_an_earlier_daemon_omits_has_a_default():
    assert OPTION_DEFAULTS.keys() == StarterOptions.__required_keys__ - set(FIRST_RELEASE_OPTIONS.split())
