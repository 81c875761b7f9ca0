"""The frozen samples of each stored format, what they hold, and the script that makes one."""
