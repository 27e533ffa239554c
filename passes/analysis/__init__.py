"""What passes of several stages ask about a program. Nothing here imports a pass."""
