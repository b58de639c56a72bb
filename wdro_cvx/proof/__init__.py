"""What checks an answer. Nothing here imports a program or a method."""
