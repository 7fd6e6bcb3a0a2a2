"""The Gradio app, one file a tab. `recordings` needs no Gradio, so the commands use it too."""
