module github.com/kauri/kauri/interop

go 1.26.8

require (
	github.com/google/go-cmp v0.7.0
	github.com/kauri/kauri v0.0.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/edsrzf/mmap-go v1.2.0 // indirect
	github.com/google/btree v1.1.3 // indirect
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/kauri/kauri => ../
