"""Finding the conversations closest to a description: by the words of the text index, and by vectors."""
