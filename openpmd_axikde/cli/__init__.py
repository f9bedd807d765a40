"""The `axikde` command. Heavy modules are imported only once a command runs."""
