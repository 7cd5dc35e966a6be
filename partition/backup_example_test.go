package partition_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

func ExampleLog_Backup() {
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	orders, err := partition.Open(filepath.Join(dir, "orders"), partition.Options{})
	check(err)
	defer orders.Close()

	// The log stays open, and the second call copies only the second record.
	ctx, backup := context.Background(), filepath.Join(dir, "backup")
	for _, event := range []string{"placed", "paid"} {
		_, err = orders.Append(record.Record{Value: []byte(event)})
		check(err)
		end, err := orders.Backup(ctx, backup)
		check(err)
		fmt.Println("backed up to offset", end)
	}

	// A backup is a log like any other.
	copied, err := partition.Open(backup, partition.Options{ReadOnly: true})
	check(err)
	defer copied.Close()
	for r, err := range copied.Scan(partition.Oldest) {
		check(err)
		fmt.Printf("%d: %s\n", r.Offset, r.Value)
	}

	// No other log can replace it.
	refunds, err := partition.Open(filepath.Join(dir, "refunds"), partition.Options{})
	check(err)
	defer refunds.Close()
	_, err = refunds.Backup(ctx, backup)
	fmt.Println("refused:", errors.Is(err, partition.ErrBackupRefused))
	// Output:
	// backed up to offset 1
	// backed up to offset 2
	// 0: placed
	// 1: paid
	// refused: true
}
