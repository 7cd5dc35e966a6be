// Forwarder buffers records on disk while its Kafka is down, and sends them when it is back.
// It stops and starts a temporary broker to show that. From the repository's root:
//
//	go run -C examples ./forwarder
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/examples/internal/demo"
)

const topic = "readings"

func main() {
	dir, err := os.MkdirTemp("", "kauri-")
	if err == nil {
		err = errors.Join(run(context.Background(), os.Stdout, dir), os.RemoveAll(dir))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, dir string) error {
	config := broker.Config{DataDir: filepath.Join(dir, "kafka"), Listen: "127.0.0.1:0", Topics: []broker.Topic{{Name: topic}}}
	kafka, err := broker.Start(config)
	if err != nil {
		return err
	}
	defer func() { _ = kafka.Close() }()
	config.Listen = kafka.Addr()
	cluster, err := demo.Connect(config.Listen)
	if err != nil {
		return err
	}
	defer cluster.Close()

	forwarder, err := Open(filepath.Join(dir, "buffer"), 64<<20)
	if err != nil {
		return err
	}
	defer forwarder.Close()
	stopped := make(chan error, 1)
	go func() { stopped <- forwarder.Run(ctx, topic, cluster.Seeds) }()

	if err := kafka.Close(); err != nil {
		return err
	}
	for _, reading := range []string{"18.5", "18.9", "19.4"} {
		if err := forwarder.Send(ctx, []byte("greenhouse"), []byte(reading)); err != nil {
			return err
		}
	}
	waiting, _ := forwarder.Waiting()
	fmt.Fprintln(out, "Kafka is down, and", waiting, "records wait on disk")

	restarted, err := broker.Start(config)
	if err != nil {
		return err
	}
	kafka = restarted
	err = demo.Until(ctx, func(context.Context) (bool, error) {
		select {
		case err := <-stopped:
			return false, err
		default:
			waiting, _ := forwarder.Waiting()
			return waiting == 0, nil
		}
	})
	if err != nil {
		return err
	}
	records, err := cluster.Read(ctx, topic, kgo.ReadUncommitted())
	fmt.Fprintln(out, "Kafka is back, and has")
	for _, r := range records {
		fmt.Fprintf(out, "   %s %s\n", r.Key, r.Value)
	}
	return err
}
