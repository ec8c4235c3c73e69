"""One module per command, with these functions:

- `declare_flags() -> list[FlagGroup]`: every flag of the command.
- `select_flags(options) -> FlagScope`: the flags that apply to this invocation; any other is an
  error. A command whose flags always apply omits it.
- `run_command(options)`: the work, called after the flags and the output paths are validated.
"""
