package charmpack

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

const (
	plain      fs.FileMode = 0o644
	executable fs.FileMode = 0o755
)

// member is one file of the archive.
type member struct {
	name    string
	mode    fs.FileMode
	content []byte
}

// writeArchive zips the members in name order, all with zip's earliest date.
func writeArchive(path string, members []member) error {
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for _, m := range members {
		header := &zip.FileHeader{Name: m.name, Method: zip.Deflate, Modified: time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC)}
		header.SetMode(m.mode)
		file, err := archive.CreateHeader(header)
		if err != nil {
			return fmt.Errorf("zip %s: %w", m.name, err)
		}
		if _, err := file.Write(m.content); err != nil {
			return fmt.Errorf("zip %s: %w", m.name, err)
		}
	}
	if err := archive.Close(); err != nil {
		return fmt.Errorf("finish the zip: %w", err)
	}
	if err := os.MkdirAll(filepath.Dir(path), executable); err != nil {
		return fmt.Errorf("write the charm: %w", err)
	}
	if err := renameio.WriteFile(path, packed.Bytes(), plain); err != nil {
		return fmt.Errorf("write the charm: %w", err)
	}
	return nil
}
