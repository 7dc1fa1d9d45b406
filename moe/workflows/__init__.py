"""What each command does, from the names of input files to output files.

Each refuses bad input before it starts Keras, and so imports the estimators late. Each tells
`say` of its progress. Once its main output is safe, it calls `save_flags` with the path at which
a record of the run belongs.
"""
