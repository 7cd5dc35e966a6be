// Package brokertest runs a Kafka-compatible broker inside a Go test, as
// net/http/httptest does an HTTP server.
//
//	address := brokertest.Start(t, brokertest.Topic("orders", 3)).Addr()
//
// The broker is the real one, on a free loopback port and a temporary directory.
// Unless told otherwise it does not sync its records, and a new group does not wait
// for more members.
package brokertest

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

// An Option changes how [Start] sets up the broker.
type Option func(*setup)

type setup struct {
	config broker.Config
	topics []kmsg.CreateTopicsRequestTopic
}

// Topic creates a topic. Its settings are written as "retention.ms=1000".
func Topic(name string, partitions int, settings ...string) Option {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: -1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return func(s *setup) { s.topics = append(s.topics, topic) }
}

// Setting sets a broker's setting, by Kafka's name.
func Setting(name, value string) Option {
	return func(s *setup) { s.config.Settings[name] = value }
}

// Sync acknowledges records only once they are on disk, as a broker does by default.
func Sync() Option { return func(s *setup) { s.config.NoSync = false } }

// A Broker runs until its test ends. Its methods are for the test's own goroutine.
type Broker struct {
	t       testing.TB
	config  broker.Config
	running *broker.Broker
}

// Start starts a broker, or fails the test. Its warnings go to the test's log.
func Start(t testing.TB, options ...Option) *Broker {
	t.Helper()
	s := newSetup(t, options)
	b := &Broker{t: t, config: s.config}
	t.Cleanup(b.Stop)
	b.Restart()
	b.create(s.topics)
	return b
}

func newSetup(t testing.TB, options []Option) setup {
	s := setup{config: broker.Config{
		DataDir: t.TempDir(), Listen: peertest.FreeAddress(t), NoSync: true,
		Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"},
		Logger:   slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}}
	for _, option := range options {
		option(&s)
	}
	return s
}

func (b *Broker) create(topics []kmsg.CreateTopicsRequestTopic) {
	b.t.Helper()
	if len(topics) == 0 {
		return
	}
	client := wiretest.Dial(b.t, b.Addr())
	defer client.Close()
	var failures error
	for _, topic := range wiretest.Ask[*kmsg.CreateTopicsResponse](client, &kmsg.CreateTopicsRequest{Version: 4, Topics: topics}).Topics {
		if code := kerr.TypedErrorForCode(topic.ErrorCode); code != nil {
			failures = errors.Join(failures, errors.New(topic.Topic+": "+code.Message+": "+*topic.ErrorMessage))
		}
	}
	if failures != nil {
		b.t.Fatal("brokertest: ", failures)
	}
}

// Addr returns the HOST:PORT to give a client. It stays the same across restarts.
func (b *Broker) Addr() string { return b.config.Listen }

// Dir returns the data directory.
func (b *Broker) Dir() string { return b.config.DataDir }

// Stop stops the broker cleanly, if it runs.
func (b *Broker) Stop() {
	b.t.Helper()
	if b.running == nil {
		return
	}
	if err := b.running.Close(); err != nil {
		b.t.Error("brokertest: ", err)
	}
	b.running = nil
}

// Restart stops the broker if it runs, and starts it again with its data.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), wiretest.Patience)
	defer cancel()
	if err := b.start(ctx); err != nil {
		b.t.Fatal("brokertest: ", err)
	}
}
