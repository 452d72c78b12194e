FROM vllm/vllm-openai:v0.32.0

# The base image has vLLM and its PyTorch, so neither the "cpu" nor the "gpu" extra is needed.
COPY . /tmp/lethegate
RUN python3 -m pip install --no-cache-dir /tmp/lethegate \
    && rm -r /tmp/lethegate \
    && useradd --uid 10001 --create-home lethegate \
    && install -d -o lethegate -m 700 /var/lib/lethegate /home/lethegate/.cache

USER 10001
WORKDIR /home/lethegate
ENV HOME=/home/lethegate LETHEGATE_STATE_DIR=/var/lib/lethegate
VOLUME /var/lib/lethegate
EXPOSE 8000

HEALTHCHECK --start-period=10m CMD ["python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]

# The model comes first and a later flag wins, so --host goes between them and the caller's flags.
ENTRYPOINT ["sh", "-c", "model=$1; shift; exec lethegate serve \"$model\" --host 0.0.0.0 \"$@\"", "lethegate"]
CMD ["HuggingFaceTB/SmolLM2-135M-Instruct"]
