from contextlib import contextmanager

from svir.layers import on_note


@contextmanager
def notes_of(wanted):
    """A list that gets the fields of each note of one event."""
    heard = []
    with on_note(lambda event, fields: event == wanted and heard.append(dict(fields))):
        yield heard
