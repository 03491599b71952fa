"""Reading users' files into samples, for the command line.

There are two entry points. `training.read_training` chooses the target and the features of a file,
and records them in a schema that is saved with the model. `matching.read_like` finds the features
of such a schema in another file. Both return `samples.Samples`.

A table passes through three stages:

1. `formats` and `text` turn bytes into rows of cells.
2. `header`, `cells` and `tables` turn those into a `Table` of named columns.
3. `targets`, `labels`, `tasks`, `identifiers`, `columns` and `recordings` turn that into samples.

`arrays`, `images` and `folders` read the other kinds of data. Many functions take `notes`, a list
to which they add a sentence for each decision that the user should know about.
"""
