FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /out/ \
      -ldflags "-s -w -X github.com/holdfast/holdfast/internal/cli.release=$VERSION" ./cmd/... \
    && mkdir /data

# This base has CA certificates and no shell. An MCP server that runs as a command needs an image of your own.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/ /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /data
COPY config/starter.yaml /etc/holdfast/holdfast.yaml
USER 65532:65532
EXPOSE 8742
ENTRYPOINT ["worker"]
# Listening beyond loopback needs HOLDFAST_TOKEN.
CMD ["--config", "/etc/holdfast/holdfast.yaml", "--data", "/data", "--http", "0.0.0.0:8742"]
