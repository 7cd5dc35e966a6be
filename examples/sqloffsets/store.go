package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	_ "github.com/go-sql-driver/mysql"
	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite"
)

// A dialect is all that differs between the databases.
type dialect struct {
	driver      string
	ifDuplicate string // makes an INSERT leave an existing row alone, and yet lock it
}

var (
	sqlite = dialect{"sqlite", "ON CONFLICT DO NOTHING"}
	mysql  = dialect{"mysql", "ON DUPLICATE KEY UPDATE next_offset = next_offset"}
)

// sqliteDSN makes a writer wait for its turn, where it would fail at once.
func sqliteDSN(file string) string {
	path := url.URL{Path: filepath.ToSlash(file)}
	return "file:" + path.EscapedPath() + "?_txlock=immediate&_pragma=busy_timeout(30000)"
}

var schema = []string{
	`CREATE TABLE IF NOT EXISTS offsets (
		topic_id CHAR(32) NOT NULL, part INT NOT NULL, next_offset BIGINT NOT NULL,
		PRIMARY KEY (topic_id, part))`,
	// It has no unique key: only the offsets keep a payment from being booked twice.
	`CREATE TABLE IF NOT EXISTS ledger (account VARCHAR(255) NOT NULL, cents BIGINT NOT NULL)`,
}

// A handler acts on a record. Only what it does through tx happens exactly once.
type handler func(ctx context.Context, tx *sql.Tx, r *kgo.Record) error

// A store holds the results and, for each partition, the first offset not among them.
type store struct {
	db      *sql.DB
	dialect dialect
	// Offsets mean nothing in another topic of the same name, so they go by its id.
	topicID string
}

func openStore(ctx context.Context, d dialect, dsn, topicID string) (*store, error) {
	db, err := sql.Open(d.driver, dsn)
	if err != nil {
		return nil, err
	}
	for _, statement := range schema {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return nil, errors.Join(fmt.Errorf("create the tables: %w", err), db.Close())
		}
	}
	return &store{db: db, dialect: d, topicID: topicID}, nil
}

const selectNext = `SELECT COALESCE(MAX(next_offset), 0) FROM offsets WHERE topic_id = ? AND part = ?`

// next returns where a partition's reader is to start.
func (s *store) next(ctx context.Context, partition int32) (next int64, err error) {
	err = s.db.QueryRowContext(ctx, selectNext, s.topicID, partition).Scan(&next)
	return next, err
}

// save handles a run of one partition's records and moves its offset past them,
// in one transaction.
//
// It does not trust that the caller still owns the partition. A zombie, which
// stalled after a poll, may write before or after the new owner does. So the
// offset is read again under a lock, and records below it are skipped: whoever
// comes first handles a record. Nobody leaves a gap, since each reader started at
// a stored offset, and stops if a save fails.
func (s *store) save(ctx context.Context, records []*kgo.Record, handle handler) error {
	partition := records[0].Partition
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit

	// The lock comes first, as MySQL takes its snapshot at the first SELECT.
	lock := `INSERT INTO offsets (topic_id, part, next_offset) VALUES (?, ?, 0) ` + s.dialect.ifDuplicate
	if _, err := tx.ExecContext(ctx, lock, s.topicID, partition); err != nil {
		return err
	}
	var next int64
	if err := tx.QueryRowContext(ctx, selectNext, s.topicID, partition).Scan(&next); err != nil {
		return err
	}
	for _, r := range records {
		if r.Offset < next {
			continue
		}
		if err := handle(ctx, tx, r); err != nil {
			return fmt.Errorf("offset %d of partition %d: %w", r.Offset, partition, err)
		}
		next = r.Offset + 1
	}
	const update = `UPDATE offsets SET next_offset = ? WHERE topic_id = ? AND part = ?`
	if _, err := tx.ExecContext(ctx, update, next, s.topicID, partition); err != nil {
		return err
	}
	return tx.Commit()
}
