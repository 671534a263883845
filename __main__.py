"""``python -m pyro_nlp`` is the ``pyro-nlp`` command."""

if __name__ == "__main__":
    from .cli import main

    main()
