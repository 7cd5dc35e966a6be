package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/examples/internal/demo"
	"github.com/kauri/kauri/examples/internal/demotest"
)

var must = demotest.Must

// newDatabase returns an empty database: SQLite, or with -mysql a new one on that server.
func newDatabase(t *testing.T) (dialect, string) {
	if *mysqlDSN == "" {
		return sqlite, sqliteDSN(filepath.Join(t.TempDir(), "ledger.db"))
	}
	config, err := driver.ParseDSN(*mysqlDSN)
	must(t, err)
	server, err := sql.Open(mysql.driver, *mysqlDSN)
	must(t, err)
	config.DBName = "kauri_test_" + strings.ToLower(rand.Text())
	_, err = server.Exec("CREATE DATABASE " + config.DBName)
	must(t, err)
	t.Cleanup(func() {
		_, err := server.Exec("DROP DATABASE " + config.DBName)
		must(t, errors.Join(err, server.Close()))
	})
	return mysql, config.FormatDSN()
}

// A bank's nth payment is of n cents, so that the ledger shows which it has.
type bank struct {
	*demo.Cluster
	*store
	address, dsn string
	paid         int
}

func openBank(t *testing.T) *bank {
	b := &bank{address: brokertest.Start(t, brokertest.Setting("group.min.session.timeout.ms", "100")).Addr()}
	b.Cluster = demotest.Connect(t, b.address)
	topicID, err := createTopic(demotest.Context(t), b.Cluster)
	must(t, err)
	d, dsn := newDatabase(t)
	b.dsn = dsn
	b.store, err = openStore(demotest.Context(t), d, dsn, topicID)
	must(t, err)
	t.Cleanup(func() { must(t, b.db.Close()) })
	return b
}

func (b *bank) pay(t *testing.T, payments int) {
	t.Helper()
	var records []*kgo.Record
	for range payments {
		n := []byte(strconv.Itoa(b.paid))
		records = append(records, &kgo.Record{Topic: topic, Key: n, Value: n})
		b.paid++
	}
	must(t, b.ProduceSync(demotest.Context(t), records...).FirstErr())
}

func (b *bank) wantEachPaymentOnce(t *testing.T) {
	t.Helper()
	var rows, distinct int
	must(t, b.db.QueryRow(`SELECT COUNT(*), COUNT(DISTINCT cents) FROM ledger`).Scan(&rows, &distinct))
	if rows != b.paid || distinct != b.paid {
		t.Errorf("of %d payments, %d are missing and %d repeated", b.paid, b.paid-distinct, rows-distinct)
	}
}

func TestRun(t *testing.T) {
	d, dsn := newDatabase(t)
	// The second broker's topic has the same name, and must not get the first's offsets.
	for _, want := range []string{"300 payments, 3000 cents", "600 payments, 6000 cents"} {
		var out strings.Builder
		must(t, run(demotest.Context(t), &out, demotest.Connect(t, brokertest.Start(t).Addr()), d, dsn))
		demotest.WantLines(t, out.String(), "Another went on from the offsets in the database: the ledger has "+want)
	}
}

func TestZombieWritesAfterLosingItsPartitions(t *testing.T) {
	b := openBank(t)
	b.pay(t, 40)
	// All that the zombie polled before it stalled and the group moved on.
	polled, err := b.Read(demotest.Context(t), topic, kgo.ReadUncommitted())
	must(t, err)
	zombie := map[int32][]*kgo.Record{}
	for _, r := range polled {
		zombie[r.Partition] = append(zombie[r.Partition], r)
	}
	b.pay(t, 40)

	// Partition 0 is written once the new owner has read its offset, and before it
	// saves; partition 1 while it saves; and all of them when it is done.
	var before, during sync.Once
	var racing sync.WaitGroup
	write := func(partition int32) {
		if err := b.save(demotest.Context(t), zombie[partition], book); err != nil {
			t.Error(err)
		}
	}
	fetched := onFetch(func(partition int32) {
		if partition == 0 {
			before.Do(func() { write(0) })
		}
	})
	owner := func(ctx context.Context, tx *sql.Tx, r *kgo.Record) error {
		if r.Partition == 1 {
			during.Do(func() {
				racing.Go(func() { write(1) })
				time.Sleep(100 * time.Millisecond) // for it to reach the lock
			})
		}
		return book(ctx, tx, r)
	}
	err = demo.Until(demotest.Context(t), caughtUp(b.Cluster, b.store), func(ctx context.Context) error {
		return consume(ctx, b.store, owner, b.Seeds, kgo.WithHooks(fetched))
	})
	racing.Wait()
	must(t, err)
	for partition := range zombie {
		write(partition)
	}

	b.wantEachPaymentOnce(t)
	if ok, err := caughtUp(b.Cluster, b.store)(demotest.Context(t)); !ok {
		t.Errorf("the zombie moved an offset back (%v)", err)
	}
}

// onFetch is called for a record before a poll can return it.
type onFetch func(partition int32)

func (f onFetch) OnFetchRecordBuffered(r *kgo.Record) { f(r.Partition) }
