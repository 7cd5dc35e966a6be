package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/metadata"
)

// parseTopic reads NAME[:PARTITIONS[:setting=value]...]. The broker checks the
// settings, since it has the defaults that they must agree with.
func parseTopic(text string) (broker.Topic, error) {
	parts := strings.Split(text, ":")
	t := broker.Topic{Name: parts[0], Settings: map[string]string{}}
	if err := metadata.CheckTopicName(t.Name); err != nil || len(parts) == 1 {
		return t, err
	}
	if parts[1] != "" {
		n, err := strconv.ParseInt(parts[1], 10, 32)
		if err != nil || n < 1 {
			return t, errors.New("give the number of partitions after the name, as in orders:6")
		}
		t.Partitions = int32(n)
	}
	for _, pair := range parts[2:] {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return t, errors.New("give each setting as name=value, as in orders:6:retention.ms=-1")
		}
		t.Settings[name] = value
	}
	return t, nil
}
