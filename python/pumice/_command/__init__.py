"""What the `pumice` command does in Python: Hugging Face names, pictures, sounds and labels.

The native program parses the command line and runs the model. These modules turn what it cannot read or write
into tensor files that it can.
"""
