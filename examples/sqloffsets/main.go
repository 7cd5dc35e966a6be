// Sqloffsets books each payment exactly once, by keeping its offsets in the SQL
// transaction that holds its results. From the repository's root:
//
//	go run -C examples ./sqloffsets [-brokers HOST:PORT] [-mysql DSN]
package main

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/examples/internal/demo"
)

var mysqlDSN = flag.String("mysql", "", "use MySQL or MariaDB and not a temporary SQLite file; a `DSN` is USER:PASSWORD@tcp(HOST:PORT)/DATABASE")

func main() {
	demo.Main("sqloffsets", func(ctx context.Context, out io.Writer, cluster *demo.Cluster) error {
		if *mysqlDSN != "" {
			return run(ctx, out, cluster, mysql, *mysqlDSN)
		}
		dir, err := os.MkdirTemp("", "kauri-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		return run(ctx, out, cluster, sqlite, sqliteDSN(filepath.Join(dir, "ledger.db")))
	})
}

func book(ctx context.Context, tx *sql.Tx, r *kgo.Record) error {
	cents, err := strconv.ParseInt(string(r.Value), 10, 64)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO ledger (account, cents) VALUES (?, ?)`, string(r.Key), cents)
	return err
}

func run(ctx context.Context, out io.Writer, cluster *demo.Cluster, d dialect, dsn string) error {
	topicID, err := createTopic(ctx, cluster)
	if err != nil {
		return err
	}
	s, err := openStore(ctx, d, dsn, topicID)
	if err != nil {
		return err
	}
	defer s.db.Close()

	var payments []*kgo.Record
	for i := range 300 {
		payments = append(payments, &kgo.Record{Topic: topic, Key: fmt.Appendf(nil, "account-%d", i%20), Value: []byte("10")})
	}
	if err := cluster.ProduceSync(ctx, payments...).FirstErr(); err != nil {
		return err
	}
	fmt.Fprintln(out, "Produced 300 payments of 10 cents")

	crash, handled := errors.New("crash"), 0
	err = consume(ctx, s, func(ctx context.Context, tx *sql.Tx, r *kgo.Record) error {
		handled++
		if handled == 137 {
			return crash
		}
		return book(ctx, tx, r)
	}, cluster.Seeds)
	if !errors.Is(err, crash) {
		return err
	}
	if err := report(ctx, out, s, "A consumer failed at its 137th, in mid-transaction"); err != nil {
		return err
	}

	err = demo.Until(ctx, caughtUp(cluster, s), func(ctx context.Context) error { return consume(ctx, s, book, cluster.Seeds) })
	if err != nil {
		return err
	}
	return report(ctx, out, s, "Another went on from the offsets in the database")
}

func createTopic(ctx context.Context, cluster *demo.Cluster) (id string, err error) {
	if err := cluster.Create(ctx, 4, topic); err != nil {
		return "", err
	}
	topics, err := cluster.Admin.ListTopics(ctx, topic)
	found := topics[topic]
	return hex.EncodeToString(found.ID[:]), errors.Join(err, found.Err)
}

func caughtUp(cluster *demo.Cluster, s *store) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) {
		ends, err := cluster.Ends(ctx, topic)
		for partition, end := range ends {
			if next, err := s.next(ctx, partition); err != nil || next < end {
				return false, err
			}
		}
		return err == nil, err
	}
}

func report(ctx context.Context, out io.Writer, s *store, event string) error {
	var payments, cents int64
	if err := s.db.QueryRowContext(ctx, `SELECT COUNT(*), COALESCE(SUM(cents), 0) FROM ledger`).Scan(&payments, &cents); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s: the ledger has %d payments, %d cents\n", event, payments, cents)
	return nil
}
