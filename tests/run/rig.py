"""The lab's model with other constants, as a person would submit it."""

from tests.lab import MODEL


def model(A=100, B=0, C=0, D=0, then=""):
    return {MODEL: f"A={A}\nB={B}\nC={C}\nD={D}\n{then}"}
