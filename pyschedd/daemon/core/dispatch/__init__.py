"""The dispatcher, which synchronizes the queue, the matchmaker and the executor. Start with `dispatcher`."""
