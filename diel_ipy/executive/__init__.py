"""The executive as pure state machines: an event in, instructions out. No I/O and no clock."""
