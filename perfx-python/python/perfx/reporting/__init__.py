"""Writes a result as text, in the formats of the perfx command."""

from perfx.reporting import console as console
from perfx.reporting import html as html
from perfx.reporting import json_reporter as json_reporter
from perfx.reporting import markdown as markdown
