"""Have DDP keep the gradients in its buckets. By default it holds a copy of each there."""

from jupyter_devtools.rehearsal.remedies.context import Proposal, RemedyContext
from jupyter_devtools.rehearsal.remedies.sharding import users_wrapping
from jupyter_devtools.source.edits import with_keyword


def edit(context: RemedyContext) -> Proposal | None:
    wrapping = users_wrapping(context)
    if wrapping is None or wrapping.noted.values["gradient_as_bucket_view"]:
        return None
    _, editor, call = wrapping
    code = editor.code.changed({call: lambda old: with_keyword(old, "gradient_as_bucket_view", "True")})
    return context.proposal("Keeping the gradients in DDP's buckets", editor.with_code(code))
