package main

import (
	"context"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// kauri runs with default options but for NoSync. It has no cache of its own.
var kauri = &contestant{"kauri", func(dir string, s setup) (store, error) {
	log, err := partition.Open(dir, partition.Options{NoSync: s.durability == unsynced})
	return &kauriStore{log: log, setup: s}, err
}}

type kauriStore struct {
	log     *partition.Log
	setup   setup
	records []record.Record
	last    int64
}

func (k *kauriStore) append(values [][]byte) error {
	if k.setup.shared && len(values) == 1 {
		_, err := k.log.Append(record.Record{Value: values[0]})
		return err
	}
	k.records = k.records[:0]
	for _, value := range values {
		k.records = append(k.records, record.Record{Value: value})
	}
	if k.setup.durability != pipelined {
		_, err := k.log.Append(k.records...)
		return err
	}
	first, err := k.log.Enqueue(k.records...)
	k.last = first + int64(len(values)) - 1
	return err
}

func (k *kauriStore) wait() error {
	if k.setup.durability != pipelined {
		return nil
	}
	return k.log.WaitDurable(context.Background(), k.last)
}

func (k *kauriStore) count(int) (int64, error) { return k.log.EndOffset(), nil }
func (k *kauriStore) close() error             { return k.log.Close() }

func (k *kauriStore) get(i int64) ([]byte, error) {
	r, err := k.log.Get(i)
	return r.Value, err
}

func (k *kauriStore) scan(_ int64, visit func([]byte) error) error {
	for r, err := range k.log.Scan(partition.Oldest) {
		if err != nil {
			return err
		}
		if err := visit(r.Value); err != nil {
			return err
		}
	}
	return nil
}
