# From the root of a clone: docker build -f deploy/Dockerfile -t kauri .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN export CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH && \
    go build -trimpath -buildvcs=false -o /out/usr/local/bin/ \
        -ldflags "-s -w -X $(go list -m)/internal/release.name=$VERSION" ./cmd/... && \
    cp LICENSE /out && deploy/notices >/out/THIRD-PARTY-NOTICES && \
    mkdir /out/data

FROM scratch
COPY --from=build /out/usr /usr
COPY --from=build /out/LICENSE /out/THIRD-PARTY-NOTICES /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A new volume takes this directory's owner.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# Fallbacks lose to every setting that the user gives, also in a file.
ENV KAURI_FALLBACK_LOG_DIRS=/data
ENV KAURI_FALLBACK_LISTENERS=PLAINTEXT://:9092
# This is --kafka-env, as a variable so that it holds for any command line.
ENV KAURI_KAFKA_ENV=true
VOLUME /data
EXPOSE 9092
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m CMD ["kauri", "health"]
ENTRYPOINT ["kauri"]
CMD ["serve"]
