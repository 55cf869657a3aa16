# Any image with Go 1.26 or later, a shell and CA roots.
ARG BUILD_IMAGE=golang:1.26
ARG BASE_IMAGE=scratch

# Go cross-compiles, so no architecture needs emulation.
FROM --platform=$BUILDPLATFORM $BUILD_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/tokenbroker ./cmd/tokenbroker

FROM $BASE_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/tokenbroker /tokenbroker
# So that `kubectl exec POD -- tokenbroker doctor` finds it.
ENV PATH=/usr/local/bin:/usr/bin:/bin:/
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/tokenbroker"]
CMD ["serve"]
