package main

import (
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire"
)

func TestAFencedBrokerIsNotHealthy(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := wire.NewServer(wire.Config{
		Logger: slog.New(slog.DiscardHandler), MaxConnections: 10, MaxRequestBytes: 1 << 20, MaxBytesInFlight: 1 << 24, IdleTime: time.Minute,
		APIs: []wire.API{wire.Answer(4, 4, func(*wire.Call, *kmsg.MetadataRequest) *kmsg.MetadataResponse {
			return &kmsg.MetadataResponse{ControllerID: 1, Brokers: []kmsg.MetadataResponseBroker{{NodeID: 2, Host: "127.0.0.1"}}}
		})},
	})
	server.Serve("fenced", listener)
	t.Cleanup(server.Close)
	_, err = runAt(t, listener.Addr().String(), "", "health")
	wantFailure(t, err, "answers, but does not serve")
}
