"""Renders conversations through a backend, for a template that it will not hand out."""

from collections.abc import Callable

from gateway.backends.dialects.generic import Dialect
from gateway.backends.faults import BackendError
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation
from gateway.prompt.template import Render, TemplateError


def remote_render(dialect: Dialect, model: str | None, prompt_of: Callable[[Json], object]) -> Render | None:
    """`prompt_of` asks the backend for a chat body's prompt. None if it cannot render even a greeting."""

    def render(conversation: Conversation, *, add_generation_prompt: bool = True) -> str:
        body = dialect.chat_fields(conversation) | {
            "model": model,
            "chat_template_kwargs": conversation.options,
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            prompt = prompt_of(body)
        except BackendError as error:
            raise TemplateError(error.message) from None
        except (LookupError, TypeError):
            prompt = None
        if not isinstance(prompt, str):
            raise TemplateError("The backend's answer holds no prompt.")
        return prompt

    try:
        render(Conversation([{"role": "user", "content": "Hello"}]))
    except TemplateError:
        return None
    return render
