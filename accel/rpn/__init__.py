"""The `rpn` command, which takes the options and input of Rpnn's."""
