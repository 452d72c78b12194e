FROM vllm/vllm-openai:v0.36.0

# The base image has vLLM and its PyTorch, so neither the "cpu" nor the "gpu" extra is needed. It also has a newer
# NCCL than PyTorch pins, which pip would downgrade; uv reads the image's override.
COPY . /tmp/lethegate
RUN uv pip install --system --no-cache "/tmp/lethegate[stores]" && rm -r /tmp/lethegate
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --create-home lethegate \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/lethegate /var/lib/lethegate-worker-key /checkpoints /home/lethegate/.cache

USER 10001
WORKDIR /home/lethegate
# PyTorch asks for the user's name, which a cluster's own choice of user id does not have.
ENV HOME=/home/lethegate USER=lethegate LETHEGATE_STATE_DIR=/var/lib/lethegate
VOLUME /var/lib/lethegate
EXPOSE 8000

HEALTHCHECK --start-period=10m CMD ["python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]

# The model comes first and a later flag wins, so --host goes between them and the caller's flags.
ENTRYPOINT ["sh", "-c", "model=$1; shift; exec lethegate serve \"$model\" --host 0.0.0.0 \"$@\"", "lethegate"]
CMD ["HuggingFaceTB/SmolLM2-135M-Instruct"]
