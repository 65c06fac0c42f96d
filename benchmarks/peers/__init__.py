"""The same work, done with other tools. Each file is a program, and none imports diel_ipy."""
