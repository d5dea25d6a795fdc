class SimulatorFault(AssertionError):
    """The code did something that a GPU would refuse, or would get wrong without a word."""
