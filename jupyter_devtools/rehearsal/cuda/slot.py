"""Where the patches of torch find the card that they answer for."""

from collections.abc import Callable

from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory
from jupyter_devtools.rehearsal.cuda.notes import (
    CardNote,
)
from jupyter_devtools.rehearsal.cuda.trace import CardTrace
from jupyter_devtools.rehearsal.cuda.twins import Answer, CardModel, gives


class CardSlot:
    """Holds the card that `torch.cuda` answers for. While libraries are imported, there is only its model.

    The patches are made once and look here, so that `from torch.cuda import ...` in a library gets them too.

    Attributes:
        import_questions: What libraries have asked of the card as they were imported, each with its answer.
        question_count: How often code other than torch's has asked whether there is a card.
        memory_fraction: What the code has given to `set_per_process_memory_fraction`.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.question_count = 0
        self.import_questions: list[tuple[Callable[[Gpu], object], object]] = []
        self.insert(CardModel(gpu))

    def insert(
        self, model: CardModel, memory: CardMemory | None = None, trace: CardTrace | None = None
    ) -> None:
        self._model = model
        self.memory = memory
        self._trace = trace
        self.memory_fraction = 1.0

    def ask(self, question: Callable[[Gpu], Answer]) -> Answer:
        answer = self._model.ask(question)
        if self.memory is None:
            self.import_questions.append((question, answer))
        return answer

    def suits(self, gpu: Gpu) -> bool:
        """Tell whether the libraries would be as they are had they been imported for a card."""
        return all(gives(question, gpu, answer) for question, answer in self.import_questions)

    def note(self, note: CardNote) -> None:
        if self._trace is not None:
            self._trace.note(note)
