"""Prints frames of ads, for every command that lists ads.

A command adds `output_options.OUTPUT_OPTIONS` to its options, and then:

    output = select_printer(parsed_options) or Table([Column("NAME", "Name", width=-20), ...])
    parts = client.stream("ads", type="slot", **output.projection)
    sys.stdout.writelines(output.render(map(Frame.from_message, parts)))

Formatting is by column: a value that all ads of a frame share is formatted once.
"""
