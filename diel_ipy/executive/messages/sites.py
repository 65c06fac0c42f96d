"""Between sites."""
