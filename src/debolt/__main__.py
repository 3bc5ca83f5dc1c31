"""`python -m debolt`."""

from debolt.cli import main

main()
