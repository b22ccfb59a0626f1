"""The request pipeline and its HTTP interface."""
