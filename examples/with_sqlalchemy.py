"""Store products with their photos in one transaction, and join a search to them, in SQLAlchemy.

python examples/with_sqlalchemy.py "CONNECTION STRING" FOLDER
"""

import sys
from pathlib import Path

import psycopg
from sqlalchemy import BigInteger, Column, ForeignKey, Table, create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import blobsql


class Base(DeclarativeBase):
    pass


images = Table("image", Base.metadata, Column("id", BigInteger, primary_key=True), schema="blobsql")


class Product(Base):
    __tablename__ = "example_products"

    name: Mapped[str] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey(images.c.id))


def add_products(session: Session, folder: str) -> None:
    # This is the session's own psycopg connection, so its commit or rollback covers the photos.
    db = blobsql.connect(session.connection().connection.driver_connection)
    report = db.ingest(folder)
    for path, image_id in zip(report.keys, report.ids, strict=True):
        if image_id:
            session.merge(Product(name=Path(path).stem, image_id=image_id))


def best_products(session: Session, query: str) -> list[str]:
    among = session.scalars(select(Product.image_id)).all()
    found = (
        text("SELECT rank, image_id FROM blobsql.query(:query, k => 3, among => :among)")
        .bindparams(query=query, among=among)
        .columns(rank=BigInteger, image_id=BigInteger)
        .subquery()
    )
    statement = select(Product.name).join(found, found.c.image_id == Product.image_id)
    return list(session.scalars(statement.order_by(found.c.rank)))


def main(url: str, folder: str) -> None:
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    Base.metadata.create_all(engine)  # blobsql.image is there already
    with Session(engine) as session, session.begin():
        add_products(session, folder)
        print(best_products(session, "sketch(color='red')"))
    engine.dispose()


if __name__ == "__main__":
    main(*sys.argv[1:])
