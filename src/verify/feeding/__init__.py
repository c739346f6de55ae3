"""Run an event strategy in a process that is given each bar only once it has closed."""
