"""What runs when a call is made: reading its arguments, finding its executable, and launching that."""
