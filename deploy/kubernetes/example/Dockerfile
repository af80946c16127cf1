# The trainers' image. Build it from the repository's root.
FROM python:3.12-slim
COPY clients/python /tmp/client
RUN pip install --no-cache-dir '/tmp/client[torch]' && useradd --uid 8470 --user-group trainer
COPY examples /examples
USER 8470:8470
