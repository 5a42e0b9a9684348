"""All that a front end may call. Only this layer and those below it use the writer and the store."""
