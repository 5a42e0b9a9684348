"""File access for a job's owner, from the event loop."""

from collections.abc import Callable

import trio

from pyschedd.common.privileges import switch_to_user


async def run_as_owner[T](owner: str, function: Callable[..., T], *arguments: object) -> T:
    """Call `function` with `arguments` in a thread that has the privileges of the user `owner`."""

    def call_function() -> T:
        with switch_to_user(owner):
            return function(*arguments)

    return await trio.to_thread.run_sync(call_function)
