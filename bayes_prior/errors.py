"""The one exception that users need to catch."""


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy.

    Attributes
    ----------
    parameter
        The name of the invalid argument, if the message names one.
    """

    def __init__(self, *args: object, parameter: str | None = None) -> None:
        super().__init__(*args)
        self.parameter = parameter
