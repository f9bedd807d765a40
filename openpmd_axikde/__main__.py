"""`python -m openpmd_axikde` is `axikde`."""

from .cli.main import main

main()
