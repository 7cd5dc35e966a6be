package queue_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
)

func Example() {
	dir, err := os.MkdirTemp("", "outbox")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()

	outbox, err := queue.Open(dir, queue.Options{Readers: []string{"mailer"}})
	if err != nil {
		log.Fatal(err)
	}
	defer outbox.Close()

	// On disk when Put returns.
	if _, err := outbox.Put(ctx, record.Record{Value: []byte("welcome")}, record.Record{Value: []byte("invoice")}); err != nil {
		log.Fatal(err)
	}

	mailer, err := outbox.Reader("mailer")
	if err != nil {
		log.Fatal(err)
	}
	letters, err := mailer.Next(ctx, 100)
	if err != nil {
		log.Fatal(err)
	}
	for _, letter := range letters {
		fmt.Printf("%d: %s\n", letter.Offset, letter.Value)
	}
	// Until this, a crash would have the mailer get them again.
	if err := mailer.Ack(letters[len(letters)-1].Offset + 1); err != nil {
		log.Fatal(err)
	}
	fmt.Println("waiting:", outbox.Stats().Lag["mailer"])
	// Output:
	// 0: welcome
	// 1: invoice
	// waiting: 0
}

// An agent's buffer never takes more than its share of the disk, and needs no operator.
func ExampleReader_Missed() {
	dir, err := os.MkdirTemp("", "buffer")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()

	buffer, err := queue.Open(dir, queue.Options{
		Readers:        []string{"shipper"},
		MaxBytes:       1 << 20,
		WhenFull:       queue.DropOldest,
		SetAsideDamage: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer buffer.Close()
	for range 20 {
		if _, err := buffer.Put(ctx, record.Record{Value: make([]byte, 100<<10)}); err != nil {
			log.Fatal(err)
		}
	}

	shipper, err := buffer.Reader("shipper")
	if err != nil {
		log.Fatal(err)
	}
	newest, err := shipper.Next(ctx, 100)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("missed some:", shipper.Missed() > 0)
	fmt.Println("got or missed:", int64(len(newest))+shipper.Missed())
	// Output:
	// missed some: true
	// got or missed: 20
}
